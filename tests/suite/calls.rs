//! A call that was sent is never sent again.
