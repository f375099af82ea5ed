/*
 * Groups the image's code by who runs it, so that a process has less of the program in memory.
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

    /* Each of these is needed by only some of the hub, the agent and the operator. */
    *(.text.*towline_operator*)
    *(.text.*towline_application*)
    *(.text.*towline_expression*)
    *(.text.*towline_access*)
    *(.text.*towline_delivery*)
    *(.text.*towline_agent*query*)
    *(.text.*towline_agent*)

    /* Only a hub or an agent that has been given a script needs Lua. */
    *(.text.*mlua* .text.*towline_kinds*lua*)
    *liblua5.1.a:*(.text .text.*)
    *libmlua_sys*:*(.text .text.*)

    /* Every process runs these small functions, which would otherwise be scattered over the program. */
    *(.text.*drop_in_place*)
    *(.text.*alloc..* .text.*raw_vec* .text._ZN5alloc*)
    *(.text.*serde_core*)
  }
} INSERT BEFORE .text;
