"""`python -m cacheclient.agent FOLDER`"""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # Imports leave no garbage, and looking for it would take a fifth of their time.
    from pathlib import Path

    from cacheclient.agent.process import main

    gc.freeze()
    gc.enable()
    main(Path(sys.argv[1]))
