"""The little WebDAV that sccache needs."""

CHECK_NAME = ".sccache_check"

# Saying that every directory exists makes a store two requests and not seven.
# Without getlastmodified, sccache starts but never writes.
COLLECTION = (
    b'<?xml version="1.0" encoding="utf-8"?>'
    b'<D:multistatus xmlns:D="DAV:"><D:response><D:href>/</D:href><D:propstat><D:prop>'
    b"<D:getlastmodified>Thu, 01 Jan 2026 00:00:00 GMT</D:getlastmodified>"
    b"<D:resourcetype><D:collection/></D:resourcetype>"
    b"</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"
)
