from relayvm.integrations.torch.compile import compile as compile
from relayvm.integrations.torch.module import CompiledModule as CompiledModule
