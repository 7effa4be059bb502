"""A compile cache server for ccache and sccache."""

__version__ = "0.1.0"
