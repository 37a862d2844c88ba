"""HTTP over the SDK, for devices that hold an API key and no secret of the deployment. It keeps no state."""
