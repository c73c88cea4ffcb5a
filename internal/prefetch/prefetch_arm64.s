#include "textflag.h"

// func Range(address, size uintptr)
TEXT ·Range(SB), NOSPLIT|NOFRAME, $0-16
	MOVD address+0(FP), R0
	MOVD size+8(FP), R1
line:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	SUBS $64, R1
	BGT  line
	RET

// func Object(pointer any, size uintptr)
TEXT ·Object(SB), NOSPLIT|NOFRAME, $0-24
	MOVD pointer_data+8(FP), R0
	MOVD size+16(FP), R1
line:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	SUBS $64, R1
	BGT  line
	RET
