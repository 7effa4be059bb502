"""A key's last few receipts. Each that fits a runner leads to its result.

    ~receipts/<key>     the receipts that one scope has for the key
    ~piece/<digest>     lines that many receipts share, such as the headers behind <vector>
    ~result/<digest>    a compile's outputs. The digest is that of the whole receipt
    ~part/<digest>    the same for one step of a compile

A scope's receipts are written again by each job that adds one, so a job carries on what others have stored.
A receipt still leads only to the result of the job that made it, and a purge by token removes that.
"""
