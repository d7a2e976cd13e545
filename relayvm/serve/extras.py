"""Says what to install when a package for serving is missing."""

from importlib import import_module

from relayvm.errors import UnsupportedError

_FOR_HTTP = ("starlette", "uvicorn", "prometheus_client")
_MODULES = {"serve": (*_FOR_HTTP, "httptools"), "ray": (*_FOR_HTTP, "ray.serve")}
_WITHOUT_COMPILER = {"serve": ", or for no compiler: pip install -r requirements-serving.txt"}


def require_extra(extra: str) -> None:
    for module in _MODULES[extra]:
        try:
            import_module(module)
        except ImportError as error:
            other_way = _WITHOUT_COMPILER.get(extra, "")
            raise UnsupportedError(
                f"serving needs {module}, which cannot be imported ({error}); "
                f'install relayvm with its extra "{extra}"{other_way}'
            ) from error
