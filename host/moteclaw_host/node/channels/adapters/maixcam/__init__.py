"""The MaixCam adapter."""
