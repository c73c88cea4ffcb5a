package web

import (
	"errors"
	"net/http"

	"github.com/percore/percore/web/internal/field"
)

const grpcType = "application/grpc"

// isGRPCType reports whether a Content-Type is that of gRPC, and not of gRPC-Web.
func isGRPCType(value []byte) bool {
	const n = len(grpcType)
	return len(value) >= n && field.EqualFold(value[:n], grpcType) && (len(value) == n || value[n] == '+' || value[n] == ';')
}

func isGRPC(header *field.List) bool {
	f := header.First(field.ContentType)
	return f != nil && isGRPCType(f.Value)
}

// The status codes of gRPC that stand for a failure of ours.
const (
	grpcDeadlineExceeded  = "4"
	grpcPermissionDenied  = "7"
	grpcResourceExhausted = "8"
	grpcUnimplemented     = "12"
	grpcInternal          = "13"
	grpcUnavailable       = "14"
	grpcUnauthenticated   = "16"
)

// addGRPCStatus adds the fields that tell a gRPC client of a handler's error. As
// in HTTP, the cause is not told.
func addGRPCStatus(l *field.List, err error) {
	status, code := statusOf(err), grpcInternal
	switch status {
	case http.StatusUnauthorized:
		code = grpcUnauthenticated
	case http.StatusForbidden:
		code = grpcPermissionDenied
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		code = grpcUnimplemented
	case http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		code = grpcResourceExhausted
	case http.StatusTooManyRequests, http.StatusMisdirectedRequest, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		code = grpcUnavailable
	}
	if errors.Is(err, errResponseTimeout) {
		code = grpcDeadlineExceeded
	}
	field.Add(l, "grpc-status", code)
	field.Add(l, "grpc-message", (&Error{Status: status}).Error())
}
