"""vLLM's Qwen3.5 imports transformers' picture code, which imports torchvision, whose wheels need a CUDA torch."""

import sys
from importlib import import_module
from types import ModuleType

from transformers.utils import is_torchvision_available

_NAMES = ("torchvision", "torchvision.transforms", "torchvision.transforms.v2", "torchvision.transforms.v2.functional")


def import_without_torchvision():
    """Those modules use it only for pictures, and the tests send none. Nothing else sees the empty stand-ins."""
    if is_torchvision_available():
        return
    import_module("transformers.image_processing_backends")
    sys.modules.update({name: ModuleType(name) for name in _NAMES})
    try:
        import_module("transformers.models.qwen2_vl.image_processing_qwen2_vl")
        import_module("transformers.models.qwen2_vl.video_processing_qwen2_vl")
    finally:
        for name in _NAMES:
            del sys.modules[name]
