"""Find the release and the commit behind a slowdown in an inference server.

The public interface is the command line and the results folder. The modules are private.
"""

__version__ = "0.2.0"
