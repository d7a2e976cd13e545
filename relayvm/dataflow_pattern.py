"""Patterns that find, wrap and rewrite parts of a graph."""

from relayvm.compat.patterns import DFPattern as DFPattern
from relayvm.compat.patterns import DFPatternCallback as DFPatternCallback
from relayvm.compat.patterns import dominates as dominates
from relayvm.compat.patterns import has_dtype as has_dtype
from relayvm.compat.patterns import has_shape as has_shape
from relayvm.compat.patterns import has_type as has_type
from relayvm.compat.patterns import is_constant as is_constant
from relayvm.compat.patterns import is_expr as is_expr
from relayvm.compat.patterns import is_if as is_if
from relayvm.compat.patterns import is_let as is_let
from relayvm.compat.patterns import is_op as is_op
from relayvm.compat.patterns import is_tuple as is_tuple
from relayvm.compat.patterns import is_tuple_get_item as is_tuple_get_item
from relayvm.compat.patterns import is_var as is_var
from relayvm.compat.patterns import partition as partition
from relayvm.compat.patterns import rewrite as rewrite
from relayvm.compat.patterns import wildcard as wildcard
