package plugin

import (
	"nereus/driver/internal/config"
	pb "nereus/driver/internal/nomadproto"
)

func schemaOf(fields []config.Field) *pb.Schema {
	members := make(map[string]*pb.Schema, len(fields))
	for _, field := range fields {
		members[field.Name] = memberOf(field)
	}
	return &pb.Schema{Kind: &pb.Schema_Object_{Object: &pb.Schema_Object{Members: members}}}
}

func memberOf(field config.Field) *pb.Schema {
	switch {
	case field.Type != "":
		attribute := &pb.Schema_Attribute{Name: field.Name, Type: field.Type, Required: field.Required}
		return &pb.Schema{Kind: &pb.Schema_Attribute_{Attribute: attribute}}
	case field.Repeated:
		list := &pb.Schema_BlockList{Name: field.Name, Content: schemaOf(field.Fields)}
		return &pb.Schema{Kind: &pb.Schema_BlockList_{BlockList: list}}
	}
	block := &pb.Schema_Block{Name: field.Name, Required: field.Required, Content: schemaOf(field.Fields)}
	return &pb.Schema{Kind: &pb.Schema_Block_{Block: block}}
}
