// Package grpctest tests package web with grpc-go. It is a module of its own, so
// that gRPC is no dependency of percore. Run go test in this directory.
package grpctest
