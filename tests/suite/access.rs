//! Who may use the service, and what secrets reach.
