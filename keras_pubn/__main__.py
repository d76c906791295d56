import sys

from keras_pubn.cli import main

sys.exit(main())
