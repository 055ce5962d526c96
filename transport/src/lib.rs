//! QUIC endpoints, local sockets and framed streams.
