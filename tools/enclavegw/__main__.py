import sys

from enclavegw.cli import main

sys.exit(main())
