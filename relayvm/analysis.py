"""Questions about programs."""

from relayvm.compat.analyses import Feature as Feature
from relayvm.compat.analyses import all_dtypes as all_dtypes
from relayvm.compat.analyses import all_type_vars as all_type_vars
from relayvm.compat.analyses import all_vars as all_vars
from relayvm.compat.analyses import bound_type_vars as bound_type_vars
from relayvm.compat.analyses import bound_vars as bound_vars
from relayvm.compat.analyses import check_constant as check_constant
from relayvm.compat.analyses import check_kind as check_kind
from relayvm.compat.analyses import detect_feature as detect_feature
from relayvm.compat.analyses import free_type_vars as free_type_vars
from relayvm.compat.analyses import get_total_mac_number as get_total_mac_number
from relayvm.compat.analyses import list_op_freqs as list_op_freqs
from relayvm.compat.analyses import post_order_visit as post_order_visit
from relayvm.compat.analyses import unmatched_cases as unmatched_cases
from relayvm.compat.analyses import well_formed as well_formed
from relayvm.compat.passes import extract_fused_functions as extract_fused_functions
from relayvm.ir.traversal import free_vars as free_vars
