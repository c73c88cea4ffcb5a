# Summarises one guest's output, and exits 1 unless every package passed and some test did.
# auto must have picked the variable backend.
# The first file lists the packages that must have a result; the second is what init printed.

# Prints the running package's output, without the lines that only say a test started or passed.
function print_output(    i) {
	for (i = 1; i <= lines; i++)
		print "    " output[i]
}

NR == FNR { expected[++packages] = $0; next }

/^@@ kernel / {
	print "kernel " $3 ", where auto picks " $4
	if ($4 != backend) {
		print "FAIL  auto must pick " backend
		failed = 1
	}
	next
}

/^@@ begin / {
	running = $3
	lines = passed = skipped = finished = 0
	skips = test = ""
	split("", last_message)
	next
}

/^@@ end / && NF == 5 {
	reported[$3] = 1
	if ($4 == 0 && finished) {
		printf "ok    %s  %ds  %d passed, %d skipped\n%s", $3, $5, passed, skipped, skips
	} else {
		printf "FAIL  %s  %ds  %s\n", $3, $5, ($4 == 0 ? "exited without a result" : "exit status " $4)
		print_output()
		failed = 1
	}
	next
}

/^=== (RUN|PAUSE|CONT|NAME) / { test = $3; next }
/^ *--- PASS: / { passed++; total_passed++; next }
/^ *--- SKIP: / { skipped++; skips = skips "      skip " $3 ":" last_message[$3] "\n"; next }
/^PASS$/ { finished = 1 }
/^ +[^ ]+\.go:[0-9]+: / { last_message[test] = $0; sub(/^ +/, " ", last_message[test]) }
NF { output[++lines] = $0 }

END {
	for (p = 1; p <= packages; p++) {
		if (expected[p] in reported)
			continue
		print "FAIL  " expected[p] "  no result" (expected[p] == running && test ? ", last in " test : "")
		if (expected[p] == running)
			print_output()
		failed = 1
	}
	if (!failed && !total_passed) {
		print "FAIL  no test ran"
		failed = 1
	}
	exit failed
}
