from .notebook import audit as audit
