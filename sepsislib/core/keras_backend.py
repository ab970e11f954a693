"""Import Keras without startup logging, and detect its device."""

import os

from sepsislib.core.platforms import translate_import_errors
from sepsislib.core.resources import FIT_ENVIRONMENT

os.environ.update(FIT_ENVIRONMENT)
os.environ.setdefault("KERAS_BACKEND", "tensorflow")  # overrides another project's ~/.keras/keras.json
_stderr_descriptor = os.dup(2)
try:
    with open(os.devnull, "w") as _null_device, translate_import_errors():
        os.dup2(_null_device.fileno(), 2)  # TensorFlow's startup messages ignore every log setting
        import keras

        # Every backend computes on the GPU if it has one, and reports a tensor's device.
        _device_name = str(keras.ops.add(keras.ops.zeros(1), 1).device).lower()
finally:
    os.dup2(_stderr_descriptor, 2)
    os.close(_stderr_descriptor)

DEVICE = "gpu" if any(name in _device_name for name in ("gpu", "cuda", "mps")) else "cpu"
