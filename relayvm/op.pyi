from relayvm import annotation as annotation
from relayvm import image as image
from relayvm import nn as nn
from relayvm import vision as vision
from relayvm._operators import *  # noqa: F403
from relayvm.compat.operators import get as get
