"""As much of OpenSim as the bridge touches."""

from unittest.mock import Mock

Logger, PrescribedController = Mock(), Mock()
