// Command gen writes the assembly of package hostcopy and its declarations into the parent directory. It is a module of
// its own, so that importers of the library never depend on avo.
package main

import (
	"flag"
	"log"
	"os"
	"regexp"

	"github.com/mmcloughlin/avo/build"
)

const (
	assembly = "../vector_amd64.s"
	stubs    = "../vector_amd64.go"
)

func main() {
	for name, value := range map[string]string{"out": assembly, "stubs": stubs, "pkg": "hostcopy"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	build.ConstraintExpr("!purego")
	shuffles()
	planes()
	conversions()
	affines()
	checks()
	build.Generate()

	// avo hands out registers 16 to 31 when it runs short, and a CPU with only AVX2 has none of them.
	text, err := os.ReadFile(assembly)
	if err != nil {
		log.Fatal(err)
	}
	if name := regexp.MustCompile(`\b[XYZ](1[6-9]|[23]\d)\b`).Find(text); name != nil {
		log.Fatalf("%s uses register %s", assembly, name)
	}
}
