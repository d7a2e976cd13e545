"""Lists, options and trees, and their functions."""

from relayvm.ir.library import Prelude as Prelude
