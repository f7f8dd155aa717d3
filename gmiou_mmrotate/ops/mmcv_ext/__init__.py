"""The stand-in for mmcv's compiled ops. `entries` is what mmcv imports as `mmcv._ext`.

The functions have the signatures of mmcv's C++ entries, most of which fill a tensor in place.
"""
