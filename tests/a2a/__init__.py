import os

# The root conftest clears what perdure.telemetry has set, and tests import the SDK themselves.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
