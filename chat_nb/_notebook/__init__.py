"""Everything that knows about Jupyter. Importing this package loads none of Jupyter itself."""

from chat_nb._notebook.host import Host, preload
from chat_nb._notebook.kernel import attended, in_kernel
from chat_nb._notebook.magic import load_ipython_extension

__all__ = ["Host", "attended", "in_kernel", "load_ipython_extension", "preload"]
