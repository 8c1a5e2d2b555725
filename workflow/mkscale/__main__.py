import sys

from mkscale.cli.main import main

sys.exit(main())
