/*
 * Keeps the code that a process may never run away from the code that it does.
 *
 * Linux maps a program 64 KiB at a time, so one small function that runs brings in all its neighbours. Each line
 * gathers the functions whose symbols match. A line that matches nothing does no harm.
 */
SECTIONS {
  .text.gathered : {
    /* Only errors, installation and the command line need these. */
    *(.text.unlikely.*)
    *(.text.*serde_path_to_error*)
    *(.text.*schemars*)
    *(.text.*similar*)
    *(.text.*serde_saphyr* .text.*granit_parser*)
    *(.text.*regex*)
    *(.text.*towline_inspect*)
    *(.text.*towline_hub*admin*)

    /* A process has one role. */
    *(.text.*towline_operator*)
    *(.text.*towline_application*)
    *(.text.*towline_expression*)
    *(.text.*towline_access*)
    *(.text.*towline_delivery*)
    *(.text.*towline_agent*)

    /* Every role shares these small functions, which would otherwise lie among those of any one role. */
    *(.text.*drop_in_place*)
    *(.text.*alloc..* .text.*raw_vec* .text._ZN5alloc*)
    *(.text.*serde_core*)
  }
} INSERT BEFORE .text;
