MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 1M
}

ENTRY(reset)
stack_top = ORIGIN(RAM) + LENGTH(RAM);

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss : ALIGN(8) { bss_start = .; *(.bss*) bss_end = .; } > RAM
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
