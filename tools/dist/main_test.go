package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"
)

func repository(t *testing.T, files map[string]string) string {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	r, tree := release{repository: t.TempDir()}, fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := os.CopyFS(r.repository, tree); err != nil {
		t.Fatal(err)
	}
	for _, args := range []string{"init", "add .", "-c user.name=t -c user.email=t@example.com commit -m t"} {
		if _, err := r.git(strings.Fields(args)...); err != nil {
			t.Fatal(err)
		}
	}
	return r.repository
}

func TestOnlyCommittedLibrariesArePublished(t *testing.T) {
	dir, output := repository(t, map[string]string{
		"go.mod": "module example.com/M", "a/a.go": "package a; var A int", "internal/b/b.go": "package b; var B int",
		"lib/go.mod": "module example.com/M/lib\nrequire example.com/M v0.1.0", "lib/lib.go": "package lib; var L int",
		"tool/go.mod": "module tool", "tool/main.go": "package main; func main() {}",
		"tests/go.mod": "module tests", "tests/doc.go": "package tests", "tests/a_test.go": "package tests; var T int",
	}), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "untracked"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	var stdout strings.Builder
	if err := run(dir, "v0.1.0", output, &stdout); err != nil {
		t.Fatal(err)
	}
	if want := "v0.1.0 example.com/M/a\nlib/v0.1.0 example.com/M/lib\n"; stdout.String() != want {
		t.Errorf("printed %q, want %q", stdout.String(), want)
	}
	m := module.Version{Path: "example.com/M", Version: "v0.1.0"}
	files, err := modzip.CheckZip(m, filepath.Join(output, "example.com", "!m", "@v", "v0.1.0.zip"))
	want := []string{m.String() + "/a/a.go", m.String() + "/go.mod", m.String() + "/internal/b/b.go"}
	if err != nil || !slices.Equal(files.Valid, want) {
		t.Errorf("the zip has %q (%v), want %q", files.Valid, err, want)
	}
}

func TestModulesThatUsersCouldNotGetAreRefused(t *testing.T) {
	for mod, want := range map[string]string{
		"module example.com/m/lib\nrequire example.com/m v0.0.0": "requires example.com/m@v0.0.0",
		"module example.com/elsewhere":                           "not where it lies",
	} {
		dir := repository(t, map[string]string{"go.mod": "module example.com/m", "lib/go.mod": mod, "lib/lib.go": "package lib; var L int"})
		if err := run(dir, "v0.1.0", t.TempDir(), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
