package main

import (
	"cmp"
	"runtime/debug"
)

// revision is set by the linker where the source comes without its repository.
var revision string

// version returns the module's version and its commit, as the go command stamped them.
func version() string {
	info, _ := debug.ReadBuildInfo()
	return describeBuild(cmp.Or(info, new(debug.BuildInfo)), revision)
}

func describeBuild(info *debug.BuildInfo, revision string) string {
	stamps := map[string]string{}
	for _, s := range info.Settings {
		stamps[s.Key] = s.Value
	}
	text := cmp.Or(info.Main.Version, "(devel)") + ", commit " + cmp.Or(stamps["vcs.revision"], revision, "unknown")
	if stamps["vcs.modified"] == "true" {
		text += " with changes"
	}
	return text
}
