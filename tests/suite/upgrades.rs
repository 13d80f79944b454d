//! What a released Weir has stored opens, and runs go on from it.
