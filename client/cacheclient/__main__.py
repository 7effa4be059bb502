import sys

from cacheclient.cli import main

sys.exit(main())
