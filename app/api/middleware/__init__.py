"""Request policy: access control, admission, body limits and monitoring."""
