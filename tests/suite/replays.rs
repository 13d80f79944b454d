//! What a replay does after later runs.
