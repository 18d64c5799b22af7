//! FTP (RFC 959), TFTP (RFC 1350, 2347), NFS (RFC 5531), SMB and Git.

use super::view::{View, be16, be32, contains, is_number, is_text, line, says, split, starts_with_any};

/// The control connection. Its greeting has the code of SMTP's.
pub fn ftp(view: &View) -> Option<bool> {
    const FIRST: &[&str] = &["USER", "AUTH", "FEAT", "SYST", "OPTS", "HOST", "CLNT", "CSID"];
    const LATER: &[&str] = &["PASV", "EPSV", "PORT", "EPRT", "CWD", "PWD", "RETR", "STOR", "TYPE", "MLSD", "SIZE"];
    let is_greeting = |data: &[u8]| starts_with_any(data, &["220 ", "220-"]);
    let is_exchange = view.exchange(|command, answer| {
        let command = line(command)?;
        let is_reply = matches!(answer, [b'1'..=b'5', b'0'..=b'5', b'0'..=b'9', b' ' | b'-', ..]);
        let is_later = view.midstream && is_reply && (says(command, LATER) || says(command, &["USER", "PASS"]));
        Some(is_later || is_greeting(answer) && says(command, FIRST))
    });
    Some(is_exchange || is_greeting(view.data) && contains(line(view.data)?, b"FTP"))
}

/// A transfer has ports of its own, so it must be known without its request.
pub fn tftp(view: &View) -> Option<bool> {
    match view.data {
        [0, 1 | 2, rest @ ..] => {
            let (file, rest) = split(rest, 0)?;
            Some(!file.is_empty() && says(split(rest, 0)?.0, &["octet", "netascii", "mail"]))
        }
        [0, 3 | 4, ..] => Some(view.exchange(|data, ack| {
            let ahead = be16(data, 2)?.wrapping_sub(be16(ack, 2)?);
            Some(data.starts_with(&[0, 3]) && matches!(ack, [0, 4, _, _]) && ahead <= 1)
        })),
        [0, 5, 0, 0..=8, message @ .., 0] => Some(message.len() >= 4 && is_text(message)),
        [0, 6, rest @ ..] => {
            let (option, rest) = split(rest, 0)?;
            Some(says(option, &["blksize", "tsize", "timeout", "windowsize"]) && is_number(split(rest, 0)?.0))
        }
        _ => Some(false),
    }
}

pub fn nfs_datagram(view: &View) -> Option<bool> {
    is_nfs_call(view.data)
}

pub fn nfs_stream(view: &View) -> Option<bool> {
    Some((40..1 << 24).contains(&(be32(view.data, 0)? & 0x7fff_ffff)) && is_nfs_call(&view.data[4..])?)
}

/// NFS itself, and what a mount needs: the port mapper, mountd, locks, status and ACLs.
fn is_nfs_call(call: &[u8]) -> Option<bool> {
    let is_nfs = matches!(be32(call, 12)?, 100_000 | 100_003 | 100_005 | 100_021 | 100_024 | 100_227);
    Some(is_nfs && be32(call, 4)? == 0 && be32(call, 8)? == 2 && be32(call, 16)? <= 4)
}

/// Version 1, or 2 and 3 plain, encrypted or compressed.
pub fn smb(view: &View) -> Option<bool> {
    Some(matches!(view.data, [0, _, _, _, 0xfc..=0xff, b'S', b'M', b'B', ..]))
}

pub fn git(view: &View) -> Option<bool> {
    let (len, command) = view.data.split_at_checked(4)?;
    let is_command = starts_with_any(command, &["git-upload-pack ", "git-receive-pack ", "git-upload-archive "]);
    Some(is_command && len.iter().all(u8::is_ascii_hexdigit))
}
