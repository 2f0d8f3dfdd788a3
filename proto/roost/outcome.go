package roost

// AnsweredTrailer comes with each error that Roost itself returns from a unary call. An error without
// it was made on the way, by a proxy or by the client's own gRPC, and the call may have succeeded.
const AnsweredTrailer = "roost-answered"
