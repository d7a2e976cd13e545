"""Relay's types."""

from relayvm.compat.builders import Any as Any
from relayvm.compat.builders import is_dynamic as is_dynamic
from relayvm.ir.types import FuncType as FuncType
from relayvm.ir.types import GlobalTypeVar as GlobalTypeVar
from relayvm.ir.types import IncompleteType as IncompleteType
from relayvm.ir.types import RefType as RefType
from relayvm.ir.types import TensorType as TensorType
from relayvm.ir.types import TupleType as TupleType
from relayvm.ir.types import Type as Type
from relayvm.ir.types import TypeCall as TypeCall
from relayvm.ir.types import TypeVar as TypeVar
from relayvm.ir.types import scalar_type as scalar_type
