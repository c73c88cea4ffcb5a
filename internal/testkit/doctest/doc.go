// Package doctest has only tests, which hold the manual to the code: its Go
// compiles, the names that it mentions exist, imports follow its layers, and
// nothing goes round its seam.
//
// A Go block in README.md or docs is a whole file, or declarations, or the body
// of a function that returns an error or nothing. The last two need no imports
// of common packages, and may use ctx, rt, t, conn and serve undeclared.
package doctest
