"""Preparing a module to run."""

from relayvm.compat.executors import create_executor as create_executor
from relayvm.ir.traversal import bind_params_by_name as bind_params_by_name
