//! What a second run does after the first has stopped.
