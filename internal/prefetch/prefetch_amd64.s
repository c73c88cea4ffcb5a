#include "textflag.h"

// func Range(address, size uintptr)
TEXT ·Range(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ address+0(FP), AX
	MOVQ size+8(FP), BX
line:
	PREFETCHT0 (AX)
	ADDQ $64, AX
	SUBQ $64, BX
	JGT  line
	RET

// func Object(pointer any, size uintptr)
TEXT ·Object(SB), NOSPLIT|NOFRAME, $0-24
	MOVQ pointer_data+8(FP), AX
	MOVQ size+16(FP), BX
line:
	PREFETCHT0 (AX)
	ADDQ $64, AX
	SUBQ $64, BX
	JGT  line
	RET
