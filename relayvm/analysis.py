"""Questions about programs."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.traversal": "free_vars",
        "ir.analyses": """Feature all_dtypes all_type_vars all_vars bound_type_vars bound_vars
            check_constant check_kind detect_feature free_type_vars get_total_mac_number
            list_op_freqs post_order_visit unmatched_cases well_formed""",
        "compiler.passes.public": "extract_fused_functions",
    },
)
