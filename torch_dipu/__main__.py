import sys

from torch_dipu._cli import main

sys.exit(main())
