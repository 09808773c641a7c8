import sys

from sanain_fast.cli import main

if __name__ == "__main__":
    sys.exit(main())
