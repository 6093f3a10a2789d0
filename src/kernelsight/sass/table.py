"""Every opcode of NVIDIA's instruction set reference from Maxwell to Blackwell, and those met in its libraries.

A row gives a category, the pipe that runs it under Nsight Compute's name, and the opcodes. NVIDIA describes its pipes
by the kind of work and not by opcode, so the pipe of a rare opcode is an inference.
"""

from typing import NamedTuple

_ROWS = (
    ("fp32", "fma", "FADD FADD2 FADD32I FFMA FFMA2 FFMA32I FHADD FHFMA FMUL FMUL2 FMUL32I FSWZADD"),
    ("fp32", "alu", "FCMP FMNMX FMNMX3 FSEL FSET FSETP"),
    ("fp32", "xu", "FCHK"),
    ("fp16", "fp16", "HADD2 HADD2_32I HFMA2 HFMA2_32I HMUL2 HMUL2_32I HSET2 HSETP2"),
    ("fp16", "alu", "HMNMX2 VHMNMX"),
    ("fp64", "fp64", "DADD DFMA DMNMX DMUL DSET DSETP"),
    ("special-function", "xu", "MUFU"),
    ("special-function", "alu", "RRO"),
    ("tensor", "tensor", "BMMA DMMA HMMA IMMA OMMA QMMA BGMMA HGMMA IGMMA QGMMA UTCHMMA UTCIMMA UTCOMMA UTCQMMA"),
    ("integer", "fma", "IDP IDP4A IMAD IMAD32I IMADSP IMUL IMUL32I XMAD"),
    ("integer", "alu", "BFE BFI BMSK IABS IADD IADD3 IADD32I ICMP IMNMX ISCADD ISCADD32I ISET ISETP LEA"),
    ("integer", "alu", "LOP LOP3 LOP32I SHF SHL SHR VABSDIFF VABSDIFF4 VIADD VIADDMNMX VIMNMX VIMNMX3"),
    ("integer", "alu", "VADD VMAD VMNMX VSET VSETP VSHL VSHR"),
    ("integer", "xu", "BREV FLO POPC"),
    ("conversion", "xu", "F2F F2I FRND I2F I2I"),
    ("conversion", "alu", "F2FP F2IP I2FP I2IP"),
    ("move", "alu", "MOV MOV32I MOV64IUR PRMT SEL SGXT"),
    ("predicate", "alu", "CSET CSETP P2R PLOP3 PSET PSETP R2P"),
    ("special-register", "adu", "B2R GETLMEMBASE LEPC R2B S2R SETCTAID SETLMEMBASE"),
    ("special-register", "alu", "CS2R"),
    ("warp", "lsu", "MOVM SHFL"),
    ("warp", "adu", "MATCH"),
    ("warp", "alu", "VOTE"),
    ("warp", "uniform", "CREDUX REDUX VOTEU"),
    ("load-global", "lsu", "LDG LDGMC"),
    ("store-global", "lsu", "STG USTGR"),
    ("load-shared", "lsu", "LDS LDSM"),
    ("store-shared", "lsu", "STAS STS STSM UMEMSETS"),
    ("load-local", "lsu", "LDL"),
    ("store-local", "lsu", "STL"),
    ("load-generic", "lsu", "LD"),
    ("store-generic", "lsu", "ST"),
    ("load-constant", "adu", "LDC"),
    ("atomic", "lsu", "ATOM ATOMG ATOMS RED REDAS REDG UREDGR"),
    ("async-copy", "lsu", "LDGSTS"),
    ("async-copy", "tma", "UBLKCP UBLKPF UBLKRED UTMACCTL UTMACMDFLUSH UTMALDG UTMAPF UTMAREDG UTMASTG"),
    ("tensor-memory", "tmem", "LDT LDTM STT STTM UTCATOMSWS UTCCP UTCSHIFT"),
    ("texture", "tex", "TEX TEXS TLD TLD4 TLD4S TLDS TMML TXA TXD TXQ SUATOM SULD SUQUERY SURED SUST"),
    ("cache", "lsu", "CCTL CCTLL QSPC UCCTL"),
    ("cache", "tex", "CCTLT"),
    ("barrier", "adu", "BAR SYNCS UCGABAR_ARV UCGABAR_GET UCGABAR_SET UCGABAR_WAIT WARPGROUP WARPGROUPSET"),
    ("barrier", "lsu", "ARRIVES"),
    ("barrier", "tensor", "UTCBAR"),
    ("fence", "lsu", "CGAERRBAR ERRBAR FENCE LDGDEPBAR MEMBAR"),
    ("fence", "none", "DEPBAR"),
    ("control", "cbu", "BRA BRK BRX BRXU CONT JMP JMX JMXU CAL CALL JCAL RET RTT EXIT KIL KILL"),
    ("control", "cbu", "BMOV BREAK BSSY BSYNC ELECT ENDCOLLECTIVE PBK PCNT PEXIT PRET RPCMOV SSY SYNC WARPSYNC"),
    ("control", "cbu", "ACQBULK ACQSHMINIT BPT NANOSLEEP PMTRIG PREEXIT YIELD"),
    ("uniform", "uniform", "CS2UR LDCU R2UR S2UR UBMSK UBREV UCLEA UFLO UGETNEXTWORKID UIABS UIADD3 UIMAD UIMNMX"),
    ("uniform", "uniform", "UISETP ULDC ULEA ULEPC ULOP ULOP3 ULOP32I UMOV UP2UR UPLOP3 UPOPC UPRMT UPSETP UR2UP"),
    ("uniform", "uniform", "USEL USETMAXREG USETSHMSZ USGXT USHF USHL USHR UVIADD UVIMNMX UVIRTCOUNT"),
    ("uniform", "uniform", "UF2F UF2FP UF2I UF2IP UFADD UFFMA UFMNMX UFMUL UFRND UFSEL UFSET UFSETP"),
    ("uniform", "uniform", "UI2F UI2FP UI2I UI2IP"),
    ("nop", "none", "NOP"),
)


class Entry(NamedTuple):
    category: str
    pipe: str


OPCODES = {opcode: Entry(category, pipe) for category, pipe, opcodes in _ROWS for opcode in opcodes.split()}
UNKNOWN = Entry("unknown", "unknown")
CATEGORIES = (*dict.fromkeys(entry.category for entry in OPCODES.values()), UNKNOWN.category)
