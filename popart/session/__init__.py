"""The sessions, and what happens when they run."""

from ..errors import OutOfMemoryException
from .session import InferenceSession, Session, TrainingSession

__all__ = ["InferenceSession", "OutOfMemoryException", "Session", "TrainingSession"]
