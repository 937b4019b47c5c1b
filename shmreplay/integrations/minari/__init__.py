"""Loading and saving Minari recordings. Needs the `minari` extra."""

from ..._util.extras import needing

with needing("minari", '"minari[hdf5]>=0.5.4" pillow'):
    from ._load import load
    from ._save import save

__all__ = ["load", "save"]
