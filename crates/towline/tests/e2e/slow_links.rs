//! Links with little bandwidth and a long round trip.
