"""Graph building, precision and IO binding: the only user of onnxruntime."""

import os

# Read when onnxruntime is imported; without it the official wheels report to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
