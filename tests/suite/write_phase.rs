//! Files in the Write phase: beside other writers, and round a crash.
